"""A Transformer's client behind a server."""

import re
import threading
import time

import pytest

import vfl
from tests.horizontal.test_transformers import TEXTS, fit, gpt2, thirds, vector
from tests.network.sites import Site
from vfl.horizontal import Transformer, serve

SHARED = {"unsafe_share_models": True}


@pytest.mark.filterwarnings("ignore:A sum may have only two parties")
def test_a_remote_client_gives_the_same_model_and_keeps_a_copy(tmp_path, monkeypatch, capsys):
    bank, east = (Site(tmp_path / name, name) for name in ("bank", "east"))
    east.trust(bank)
    monkeypatch.setenv("VFL_HOME", str(east.home.path))
    (own, theirs, _), kept = thirds(TEXTS), []
    served, module = (Transformer(gpt2(), tuning="ffa-lora") for _ in range(2))
    client = threading.Thread(
        target=lambda: kept.append(
            serve(served, theirs, table="texts", listen="127.0.0.1:0", **SHARED)
        ),
        daemon=True,
    )
    client.start()
    printed = ""
    while not (port := re.search(r"on 127.0.0.1:(\d+)", printed)):
        assert client.is_alive()
        time.sleep(0.01)
        printed += capsys.readouterr().err
    remote = bank.connect(east, int(port[1]), "texts")

    with pytest.raises(vfl.Error, match="east's module has other tuning settings"):
        fit(Transformer(gpt2(), tuning="ffa-lora", alpha=1), [own, remote], **SHARED)
    found = fit(module, [own, remote], rounds=2, **SHARED).module_
    client.join(60)
    assert vector(found).equal(
        vector(fit(module, {"client 1": own, "east": theirs}, rounds=2).module_)
    )
    assert vector(kept[0].merged()).equal(vector(found.merged()))
    assert not vector(found).equal(vector(module))
