"""The real Hub client, talking to an imitation of the Hub inside this process."""

import hashlib
import json

import huggingface_hub
import pytest
import timm
from huggingface_hub import constants
from huggingface_hub.utils import _http
from random_weights import assert_same_features, normalised, random_images, scramble
from safetensors.torch import save

from twinlens.encoders import hub
from twinlens.encoders.loading import load_encoder
from twinlens.errors import InputError

httpx = getattr(_http, "httpx2", None) or _http.httpx
COMMIT = "1" * 40


class Hub:
    def __init__(self):
        self.model = scramble(timm.create_model("test_resnet", num_classes=0))
        colours = {"mean": [0.1, 0.2, 0.3], "std": [0.5, 0.6, 0.7]}
        config = {"architecture": "test_resnet", "pretrained_cfg": colours}
        self.files = {
            "config.json": json.dumps(config).encode(),
            "model.safetensors": save(self.model.state_dict()),
            "README.md": b"---\nlicense: mit\n---\n",
        }
        self.requests, self.reachable, self.short_downloads = [], True, 0

    def answer(self, request):
        self.requests.append(request.url.path)
        if not self.reachable:
            raise httpx.ConnectError("no route")
        name = request.url.path.rpartition("/")[2]
        if not request.url.path.startswith("/owner/model/"):
            return httpx.Response(401, headers={"X-Error-Code": "RepoNotFound"})
        if name not in self.files:
            return httpx.Response(404, headers={"X-Error-Code": "EntryNotFound"})
        body = self.files[name]
        headers = {
            "X-Repo-Commit": COMMIT,
            "ETag": hashlib.sha256(body).hexdigest(),
            "Content-Length": str(len(body)),
        }
        if request.method == "GET" and name == "model.safetensors" and self.short_downloads:
            self.short_downloads -= 1
            body = body[:100]
        return httpx.Response(200, headers=headers, content=body)


@pytest.fixture
def server(monkeypatch, tmp_path):
    imitation = Hub()
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(hub.time, "sleep", lambda seconds: None)
    transport = httpx.MockTransport(imitation.answer)
    huggingface_hub.set_client_factory(lambda: httpx.Client(transport=transport))
    yield imitation
    huggingface_hub.set_client_factory(_http.default_client_factory)


def assert_is_the_served_model(encoder, server):
    images = random_images(2, 32)
    expected = server.model(normalised(images, (0.1, 0.2, 0.3), (0.5, 0.6, 0.7)))
    assert_same_features(encoder(images), expected)
    assert (encoder.spec.source, encoder.spec.licence) == ("owner/model", "mit")


def test_a_cached_model_needs_no_request(server):
    load_encoder("owner/model")
    server.requests.clear()
    assert_is_the_served_model(load_encoder("hf-hub:owner/model"), server)
    assert server.requests == []


def test_no_network_on_first_use_names_the_remedy(server):
    server.reachable = False
    with pytest.raises(InputError, match="Connect to the network"):
        load_encoder("facebook/dinov2-small")
    assert any(hub.PINNED_REVISIONS["facebook/dinov2-small"] in path for path in server.requests)


@pytest.mark.parametrize("name", ["owner/other", "a/b/c", "owner/mo del"])
def test_unknown_names_are_refused(server, name):
    with pytest.raises(InputError, match=f"Unknown encoder {name}"):
        load_encoder(name)


def test_a_model_without_safetensors_is_refused(server):
    del server.files["model.safetensors"]
    with pytest.raises(InputError, match=r"no model\.safetensors"):
        load_encoder("owner/model")


def test_a_broken_download_is_tried_again_and_never_kept(server):
    server.short_downloads = 4
    with pytest.raises(InputError, match="Could not download"):
        load_encoder("owner/model")
    assert_is_the_served_model(load_encoder("owner/model"), server)
    assert server.short_downloads == 0
