import mmx_eca

from mmx.testing import check_plugin


def test_passes_the_checks():
    assert "gradients" in check_plugin(mmx_eca)["ECA"]
