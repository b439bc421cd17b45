"""`mmx serve`, through real sockets."""

import asyncio
import http.client
import io
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
import uvicorn
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families
from starlette.applications import Starlette
from starlette.routing import Mount

import mmx
from mmx.data import images
from mmx.plugins import PostProcessor
from mmx_serve import server as serving
from mmx_serve import uploads
from mmx_serve.batching import SharedRuntime
from mmx_serve.predicting import Budget
from support import cli_json, mistake, scene, write

FORM = {"content-type": "multipart/form-data; boundary=edge"}
KEY = "a-long-random-key"
ODD = "<img src=x onerror=alert(1)>"


class Client:
    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}"

    def ask(self, path, body=None, headers=(), method=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        connection.request(method or ("GET" if body is None else "POST"), path, body, dict(headers))
        with connection.getresponse() as answer:
            text = answer.read().decode()
        connection.close()
        is_json = answer.headers["content-type"] == "application/json"
        return SimpleNamespace(
            status=answer.status, headers=answer.headers, text=text, json=is_json and json.loads(text)
        )

    def predict(self, body, query="", headers=()):
        return self.ask(f"/predict?{query}", body, headers)

    def begin(self, data):
        (connection := socket.create_connection(("127.0.0.1", self.port), 60)).sendall(data)
        return connection

    def metric(self, name, **labels):
        samples = [
            own for family in text_string_to_metric_families(self.ask("/metrics").text) for own in family.samples
        ]
        return sum(own.value for own in samples if own.name == name and labels.items() <= own.labels.items())


class Held:
    """A runtime that waits until it is let go, and notes its batches."""

    def __init__(self, runtime, side_by_side):
        self.runtime, self.runs_side_by_side, self.batches, self.go = runtime, side_by_side, [], threading.Event()
        self.go.set()

    def __getattr__(self, name):
        return getattr(self.runtime, name)

    def __call__(self, images, request, side_by_side):
        self.batches.append(len(images))
        assert self.go.wait(60)
        return self.runtime(images, request, False)


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.01)


def instances(kind, monkeypatch):
    """Those made from now on, so that a test can wait for a state that no answer shows."""
    made, stock = [], kind.__init__
    monkeypatch.setattr(kind, "__init__", lambda own, *arguments: made.append(own) or stock(own, *arguments))
    return made


def head(length, more=""):
    return f"POST /predict HTTP/1.1\r\nhost: localhost\r\ncontent-length: {length}\r\n{more}\r\n".encode()


def status_of(connection):
    with connection:
        (answer := http.client.HTTPResponse(connection)).begin()
        return answer.status if json.loads(answer.read()) else None


def form(*files, **fields):
    parts = [(f'name="file"; filename="{name}"', content) for name, content in files]
    parts += [(f'name="{name}"', value.encode()) for name, value in fields.items()]
    pieces = (
        f"--edge\r\nContent-Disposition: form-data; {names}\r\n\r\n".encode() + own + b"\r\n" for names, own in parts
    )
    return b"".join(pieces) + b"--edge--\r\n"


def encoded(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def tiff(pixels, **options):
    tifffile.imwrite(file := io.BytesIO(), pixels, compression="zlib", photometric="minisblack", **options)
    return file.getvalue()


@pytest.fixture(scope="module")
def model(tiny_export):
    return mmx.load(tiny_export)


@pytest.fixture(scope="module")
def photos(shapes):
    return [shapes / f"images/train/{number}.png" for number in range(1, 9)]


@pytest.fixture(scope="module")
def photo(photos):
    return photos[0].read_bytes()


@pytest.fixture(scope="module")
def start():
    """Starts a server on a thread, and gives a client for it."""
    servers, threads = [], []

    class Noted(uvicorn.Server):
        def __init__(self, config):
            super().__init__(config)
            servers.append(self)

    def start(model=None, app=None, **options):
        known = len(servers)
        if app:
            arguments = app, socket.create_server(("127.0.0.1", 0)), 60, lambda: None
            threads.append(threading.Thread(target=serving.run, args=arguments))
        else:
            threads.append(
                threading.Thread(target=mmx.serve, args=[model], kwargs={"port": 0, "timeout": 60, **options})
            )
        threads[-1].start()
        until(lambda: (len(servers) > known and servers[-1].started) or not threads[-1].is_alive())
        return Client(servers[known].servers[0].sockets[0].getsockname()[1])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(uvicorn, "Server", Noted)
        patch.delenv("MMX_API_KEY", raising=False)
        yield start
        for server in servers:
            server.should_exit = server.force_exit = True
        for thread in threads:
            thread.join()


@pytest.fixture(scope="module")
def client(start, model):
    return start(model, max_upload=1, max_megapixels=1, allow_origin="https://App.example.org:443/")


@pytest.fixture
def held(start, model):
    runtimes = []

    def make(side_by_side=True, **options):
        runtimes.append(runtime := Held(model.runtime, side_by_side))
        client = start(replace(model, runtime=runtime), **options)
        runtime.go.clear()
        runtime.batches.clear()
        return client, runtime

    yield make
    for runtime in runtimes:
        runtime.go.set()


def test_the_answer_is_predicts_json(client, tiny_export, photos, photo):
    wanted = cli_json("predict", tiny_export, *photos[:2], "--conf", 0.05)
    assert all(result["detections"] for result in wanted["results"])
    for result in wanted["results"]:
        result["source"] = os.path.basename(result["source"])
    files = [(path.name, path.read_bytes()) for path in photos[:2]]
    assert client.predict(form(*files, conf="0.05", iou=""), headers=FORM).json == wanted
    del wanted["results"][1]
    # The second is curl's own type, and the third comes in chunks.
    for body, kind in (
        (photo, "image/png"),
        (photo, "application/x-www-form-urlencoded"),
        (iter([photo[:9], photo[9:]]), ""),
    ):
        assert client.predict(body, "conf=0.05&name=1.png", {"content-type": kind}).json == wanted
    # As Java's client offers.
    upgrade = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c"}
    assert client.predict(photo, "conf=0.05&name=1.png", upgrade).json == wanted


def test_a_classifier_is_served(start, tiny_export, photo):
    classifier = mmx.load(tiny_export.with_name("classifier.onnx"))
    client = start(classifier)
    (wanted,) = classifier.predict(photo, top=2)
    assert client.predict(photo, "top=2").json["results"] == [{**wanted.to_json(), "source": "upload"}]
    assert client.predict(photo, "conf=0.5").json == {"error": "conf is for detectors, and this is a classifier."}


def test_a_tiff_has_a_result_for_each_page_and_a_broken_file_spoils_no_other(client, photo):
    pages = encoded(scene(1), "TIFF", save_all=True, append_images=[scene(2, 64, 48)])
    answer = client.predict(form(("a.tif", pages), ("cut.png", photo[:200]), ("none", b"")), "draw=1", FORM)
    assert [(own["source"], own["frame"], own["width"]) for own in answer.json["results"]] == [
        ("a.tif", 0, 96),
        ("a.tif", 1, 64),
    ]
    assert all(own["drawn"].startswith("data:image/jpeg;base64,") for own in answer.json["results"])
    assert (answer.status, [own["source"] for own in answer.json["failed"]]) == (200, ["cut.png", "none"])


def test_bad_input_is_refused_with_its_cause(client, photo):
    small = np.zeros((16, 16), np.uint8)
    for status, cause, body, query, headers in [
        (400, "empty", b"", "", {}),
        (400, "Did you mean 'conf'", photo, "confi=0.5", {}),
        (400, "a number", photo, "conf=high", {}),
        (400, "between 0 and 1", photo, "conf=nan", {}),
        (400, "no class", photo, "classes=zebra", {}),
        (400, "no file", form(file="photo.jpg"), "", FORM),
        (400, "cut off", form(("a.png", photo))[:-20], "", FORM),
        (400, "broken", photo, "", FORM),
        (400, "boundary", form(("a.png", photo)), "", {"content-type": "multipart/form-data"}),
        (413, "1 MB", bytes(8 * 2**20), "", {"connection": "close"}),
        (413, "1 MB", iter([bytes(2**19)] * 8), "", {}),
        (413, "1100 by 1000", encoded(Image.new("1", (1100, 1000))), "", {}),
        (413, "on a side", encoded(Image.new("1", (1, 70_000))), "", {}),
        (413, "megapixels", tiff(np.zeros((300, 300, 20), np.float32), planarconfig="contig"), "", {}),
        (413, "megapixels", tiff(small, tile=(4096, 4096)), "", {}),
        (413, "64 images", tiff(np.stack([small] * 65)), "", {}),
        (413, "64 files", form(*[("a", b"a")] * 65), "", FORM),
        (415, "Content-Encoding", photo, "", {"content-encoding": "gzip"}),
        (422, "can't be read", photo[:200], "", {}),
        (422, "not a path, a URL or base64", b'{"image": "photo.jpg"}', "", {}),
    ]:
        answer = client.predict(body, query, headers)
        assert (answer.status, cause in answer.json["error"]) == (status, True), answer.text
    assert status_of(client.begin(head(2**40, "expect: 100-continue\r\n"))) == 413
    assert client.ask("/predict").status == 405 and client.ask("/docs/").status == 404
    assert client.predict(photo).status == 200


def test_no_path_is_opened_or_told(client, photos, photo, tmp_path):
    path = str(shutil.copy(photos[0], tmp_path / "there.tif"))
    assert client.predict(path.encode()).status == 422
    assert client.predict(form((path, b"")), headers=FORM).status == 422
    assert client.predict(photo, f"url=file://{path}").status == 400
    assert client.ask("/static/../app.py").status == 404
    answer = client.predict(b"\0", "name=../up.jpg")
    assert (
        answer.json["error"].startswith("../up.jpg: can't be read") and os.path.dirname(os.getcwd()) not in answer.text
    )
    assert "fixtures" not in client.ask("/model").text


def test_a_missing_decoder_is_named_without_a_path(client, monkeypatch):
    images._add_heif_to_pillow.cache_clear()
    monkeypatch.setattr("mmx.utils.errors.find_spec", lambda name: None)
    error = client.predict(b"\0\0\0\x18ftypheic" + bytes(40)).json["error"]
    assert "extra 'heic'" in error and sys.prefix not in error


def test_requests_share_no_state_and_a_crash_tells_nothing(start, model, photo, with_declarations, capfd):
    class Remembers:
        seen = 0

        def __call__(self, boxes):
            if boxes.size == (40, 40):
                raise OSError("/srv/secret")
            self.seen += 1
            return boxes.with_columns(seen=np.full(len(boxes), self.seen))

    with_declarations(PostProcessor("remembers", Remembers, ""))
    client = start(model, postprocess="remembers", conf=0.05)
    first = client.predict(photo).json
    assert first["results"][0]["detections"][0]["seen"] == 1
    assert client.predict(photo, "conf=1").json["results"][0]["detections"] == []
    crashed = client.predict(encoded(scene(0, 40, 40)))
    assert crashed.status == 500 and "secret" not in crashed.text and "/srv/secret" in capfd.readouterr().err
    assert [client.predict(photo).json for _ in range(4)] == [first] * 4


def test_other_web_pages_and_machines_are_refused(client, model, photo):
    for headers, status in [
        ({"host": "rebound.example.org"}, 403),
        ({"host": "127.0.0.1.example.org:80"}, 403),
        ({"origin": "https://other.example.org"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"origin": "null"}, 403),
        ({"origin": client.url}, 200),
        ({"host": "[::1]:8000"}, 200),
        ({"host": "LOCALHOST:9000"}, 200),
    ]:
        assert client.predict(photo, headers=headers).status == status, headers
    allowed = {"origin": "https://app.example.org", "access-control-request-method": "POST"}
    for answer in client.predict(photo, headers=allowed), client.ask("/predict", None, allowed, "OPTIONS"):
        assert (answer.status, answer.headers["access-control-allow-origin"]) == (200, allowed["origin"])

    for public, status in (False, 403), (True, 200):
        sent = []
        scope = {"type": "http", "method": "GET", "path": "/health", "headers": [], "client": ("192.0.2.1", 1)}
        asyncio.run(
            mmx.asgi_app(model, public=public)(scope, None, lambda own, sent=sent: asyncio.sleep(0, sent.append(own)))
        )
        assert sent[0]["status"] == status


def test_the_key_is_needed(start, model, photo, tmp_path):
    client = start(model, api_key_file=write(tmp_path / "key", f"\ufeff{KEY}\r\n"))
    for headers in {}, {"authorization": f"Bearer {KEY}x"}, {"authorization": f"Basic {KEY}"}, {"x-api-key": "é"}:
        answers = (
            client.predict(photo, headers=headers),
            *(client.ask(own, None, headers) for own in ("/model", "/metrics")),
        )
        assert [answer.status for answer in answers] == [401] * 3
    for headers in {"authorization": f"bearer {KEY}"}, {"x-api-key": KEY, "host": "cars.example.org"}:
        assert client.predict(photo, headers=headers).status == 200
    for path in "/", "/docs", "/health", "/openapi.json":
        assert (answer := client.ask(path)).status == 200 and model.classes[0] not in answer.text


def test_mistakes_in_the_command(tiny_export, client, tmp_path, monkeypatch):
    monkeypatch.setenv("MMX_API_KEY", "")
    for cause, *options in [
        ("needs an API key", "--host", "0.0.0.0"),
        ("in use", "--port", client.port),
        ("0 to 65535", "--port", 70_000),
        ("above 0", "--queue", 0),
        ("a scheme and a host", "--allow-origin", "example.org"),
        ("No such file", "--api-key-file", tmp_path / "none"),
        ("key alone", "--api-key-file", write(tmp_path / "empty", "\n")),
        ("UTF-16", "--api-key-file", write(tmp_path / "wide", KEY.encode("utf-16"))),
        ("for classifiers", "--port", 0, "--top", 3),
    ]:
        assert cause in mistake("serve", tiny_export, *options)


def test_slow_clients_get_408(start, model, photo):
    client = start(model, timeout=0.5)
    reused = client.begin(b"GET /health HTTP/1.1\r\nhost: localhost\r\n\r\n")
    (first := http.client.HTTPResponse(reused)).begin()
    first.read()
    reused.sendall(b"POST /pre")
    slow = [client.begin(head(100)[:-5]), client.begin(head(len(photo)) + photo[:100]), reused]
    with client.begin(b"") as silent:
        assert list(map(status_of, slow)) == [408] * 3 and silent.recv(1) == b""
    for opening in head(10**6), head(1)[:-2] + b"x-endless: ":
        (trickling := client.begin(opening)).settimeout(0.02)
        for _ in range(1000):
            try:
                assert trickling.recv(12) == b"HTTP/1.1 408"
                break
            except TimeoutError:
                # The server may have answered and closed just now.
                with suppress(ConnectionError):
                    trickling.sendall(b"x")
        else:
            raise AssertionError("It is still waiting.")
        trickling.close()


def test_a_full_queue_gets_503_and_a_client_that_hangs_up_frees_its_place(held, photo, monkeypatch):
    monkeypatch.setattr("mmx_serve.batching.usable_cores", lambda: 1)
    monkeypatch.setattr("mmx_serve.batching.batch_size", lambda model: 1)
    client, runtime = held(queue=3)
    with client.begin(head(100)):
        running = [client.begin(head(len(photo)) + photo) for _ in range(2)]
        until(lambda: runtime.batches and client.metric("mmx_queue_length") == 2)
        leaving = client.begin(head(len(photo)) + photo)
        until(lambda: client.metric("mmx_queue_length") == 3)
        refused = client.predict(photo)
        assert (refused.status, refused.headers["retry-after"], client.ask("/health").status) == (503, "1", 200)
        leaving.close()
    until(lambda: client.metric("mmx_requests_total", status="499") == 2)
    runtime.go.set()
    assert (*map(status_of, running), client.predict(photo).status, runtime.batches) == (200, 200, 200, [1, 1, 1])
    assert (client.metric("mmx_images_total"), client.metric("mmx_queue_length")) == (3, 0)


def test_uploads_and_connections_are_bounded_together(start, model, photo, monkeypatch):
    monkeypatch.setattr(uploads, "_LARGEST_HELD", 1)
    receivers = instances(uploads.Receiver, monkeypatch)
    client = start(model, max_upload=1)
    with client.begin(head(2**20) + bytes(2**20 - 1)):
        # Whichever upload crosses the limit is refused, so the small one must come last.
        until(lambda: receivers[-1].held == 2**20 - 1)
        assert client.predict(bytes(100)).status == 503
    until(lambda: receivers[-1].held == 0)
    assert client.predict(bytes(2**20)).status == 422

    monkeypatch.setattr(serving, "MOST_CONNECTIONS", 4)
    with ExitStack() as stack:
        idle = [stack.enter_context(client.begin(b"POST")) for _ in range(8)]
        assert (client.predict(photo).status, status_of(idle[0])) == (200, 503)


def test_a_budget_is_never_exceeded():
    budget, shares, seen = Budget(10), [], []

    def use(amount):
        with budget.share(amount):
            shares.append(amount)
            time.sleep(0.001)
            seen.append(sum(shares))
            shares.remove(amount)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(use, np.random.default_rng(0).integers(0, 11, 100).tolist()))
    assert (max(seen), budget.free) == (10, 10)


@pytest.mark.parametrize("side_by_side", [False, True])
def test_waiting_requests_share_a_batch_and_each_gets_its_own_result(held, model, photos, monkeypatch, side_by_side):
    monkeypatch.setattr("mmx_serve.batching.usable_cores", lambda: 2)
    shared = instances(SharedRuntime, monkeypatch)
    client, runtime = held(side_by_side=side_by_side, conf=0.05)
    queries = ["", "", "", "conf=0.06", "", "", "conf=0.06", ""]
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(client.predict, [path.read_bytes() for path in photos], queries)
        until(lambda: sum(runtime.batches) + len(shared[-1]._waiting) == 8)
        assert (client.metric("mmx_queue_length"), client.predict(b"no image").status) == (8, 422)
        runtime.go.set()
        for path, query, answer in zip(photos, queries, answers, strict=True):
            (wanted,) = model.predict(path, 0.06 if query else 0.05)
            assert answer.json["results"] == [{**wanted.to_json(), "source": "upload"}]
    assert sum(runtime.batches) == 8 and max(runtime.batches) > 1


def test_a_call_that_fails_spares_those_in_its_batch(model):
    def run(images, request, side_by_side):
        return [1 / image for image in images]

    runtime = Held(run, False)
    runtime.batch_pixels = 2**30
    runtime.go.clear()
    shared = SharedRuntime(replace(model, runtime=runtime), bool, bool)
    with ThreadPoolExecutor(4) as pool:
        first = pool.submit(shared, [1], None, False)
        until(lambda: runtime.batches)
        others = [pool.submit(shared, [image], None, False) for image in (2, 0, 4)]
        until(lambda: len(shared._waiting) == 3)
        runtime.go.set()
    assert isinstance(others.pop(1).exception(), ZeroDivisionError) and 3 in runtime.batches
    assert [call.result() for call in (first, *others)] == [[1], [0.5], [0.25]]


def test_all_requests_tiles_together_take_one_thread_for_each_core(model, monkeypatch):
    def run(images, request, side_by_side):
        together.wait(60)
        return [threading.current_thread()]

    monkeypatch.setattr("mmx_serve.batching.usable_cores", lambda: 2)
    together, runtime = threading.Barrier(2), Held(run, True)
    shared = SharedRuntime(replace(model, runtime=runtime), bool, bool)
    with ThreadPoolExecutor(6) as pool:
        threads = {own for (own,) in pool.map(lambda _: shared([1], None, True), range(6))}
    assert len(threads) == 2 and all(own.name.startswith("mmx-network") for own in threads)


def test_sigterm_finishes_the_requests_in_hand_and_torch_is_not_needed(tiny_export, photo):
    script = "import sys; sys.modules['torch'] = None; from mmx_cli.main import main; main()"
    command = [sys.executable, "-c", script, "serve", tiny_export, "--port", "0", "--timeout", "60", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env={**os.environ, "MMX_API_KEY": KEY}, **pipes) as process:
        try:
            client = Client(int(json.loads(process.stdout.readline())["url"].rpartition(":")[2]))
            uploading = client.begin(head(len(photo), f"x-api-key: {KEY}\r\nexpect: 100-continue\r\n"))
            assert b" 100 " in uploading.recv(100)
            with client.begin(b"GET /health HTTP/1.1\r\nhost: localhost\r\n\r\n") as idle:
                assert idle.recv(1)
                process.send_signal(signal.SIGTERM)
                until(lambda: not idle.recv(1000))
            uploading.sendall(photo)
            assert status_of(uploading) == 200
            out, log = process.communicate(timeout=60)
        finally:
            process.kill()
    assert (process.returncode, out, len(log.splitlines())) == (0, "", 1) and KEY not in log


@pytest.mark.slow
def test_the_pages_in_chromium(start, model, photos, photo, tmp_path):
    from playwright.sync_api import expect, sync_playwright

    if not ((program := shutil.which("chromium")) or os.environ.get("CI")):
        pytest.skip("needs Chromium")
    named = replace(model, metadata=model.metadata.with_values(classes=[ODD + name for name in model.classes]))
    app = Starlette(routes=[Mount("/shapes", mmx.asgi_app(named, api_key=KEY, conf=0.05))])
    home, faults = f"{start(app=app).url}/shapes/", []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program).new_page(viewport={"width": 375, "height": 700})
        page.on("console", lambda own: "status of 4" in own.text or faults.append(own.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url.startswith((home, "data:")) or faults.append(request.url))
        page.goto(home)
        expect(page.get_by_role("status")).to_contain_text("needs its API key", timeout=30_000)
        page.fill("#key", KEY)
        page.press("#key", "Enter")
        drop = """([name, bytes]) => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
            dataTransfer.items.add(new File(["text"], name + ".txt"));
            document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
        }"""
        page.evaluate(drop, [ODD, list(photo)])
        page.wait_for_selector("section .wrong")
        assert page.locator("h2").all_text_contents() == [ODD, f"{ODD}.txt"]
        (wanted,) = named.predict(photo, 0.05)
        assert page.locator("td:first-child").all_text_contents() == [own.label for own in wanted.detections] != []
        assert page.evaluate(
            "Promise.all([...document.images].map(own => own.decode().then(() => own.naturalWidth)))"
        ) == [wanted.size[0]]
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        page.set_input_files("#files", photos[1])
        page.fill("#conf", "1")
        page.press("#conf", "Enter")
        page.wait_for_selector("text=Nothing found.")

        page.click("text=API >> nth=0")
        page.click("#operations-default-health button")
        page.click("#operations-default-health .execute")
        expect(page.locator(".live-responses-table")).to_contain_text('"ok"', timeout=30_000)
    assert faults == []
