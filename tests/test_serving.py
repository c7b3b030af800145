"""An exported MLflow model, served on loopback, gives the labels of `predict`."""

import base64
import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
import psutil
import pytest
from PIL import Image

import amean
from benchmarks.servers import find_free_port

OPENER = build_opener(ProxyHandler({}))


@contextmanager
def serve_model(directory):
    port = find_free_port()
    command = [sys.executable, "-m", "mlflow", "models", "serve", "--env-manager", "local"]
    command += ["--model-uri", str(directory), "--host", "127.0.0.1", "--port", str(port)]
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    server = psutil.Popen(command, env=os.environ | {"PATH": path}, stdout=subprocess.DEVNULL)
    try:
        for _ in range(1200):
            assert server.poll() is None
            with suppress(OSError), OPENER.open(f"http://127.0.0.1:{port}/ping"):
                break
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/invocations"
    finally:
        for process in (*server.children(recursive=True), server):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        server.wait()


def post_json(url, payload):
    request = Request(url, json.dumps(payload).encode(), {"Content-Type": "application/json"})
    with OPENER.open(request) as response:
        return [row["label"] for row in json.load(response)["predictions"]]


def test_a_served_model_takes_encoded_files_and_pixels_but_no_paths(domains):
    options = {"method": "source_only", "backbone": "lenet", "steps": 60, "track": False}
    amean.adapt(domains / "black", domains / "black", "model", **options)
    exported = amean.export("model", "exported", mlflow=True)
    predictions = list(amean.predict(exported, domains / "black"))[::8]
    expected, paths = (
        [p.label for p in predictions],
        [domains / "black" / p.path for p in predictions],
    )
    assert len(set(expected)) > 1
    encoded = [base64.b64encode(path.read_bytes()).decode() for path in paths]
    pixels = [np.asarray(Image.open(path)).tolist() for path in paths]
    assert '"name": "confidence"' in " ".join(Path("exported/MLmodel").read_text().split())
    with serve_model(exported) as url:
        assert post_json(url, {"inputs": encoded}) == expected
        assert post_json(url, {"dataframe_records": [{"image": e} for e in encoded]}) == expected
        assert post_json(url, {"inputs": pixels}) == expected
        with pytest.raises(HTTPError) as error:
            post_json(url, {"inputs": [str(paths[0])]})
        assert b"DataError" in error.value.read()
