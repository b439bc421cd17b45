from mmx_cli.main import main

main(prog_name="mmx")
