"""A fitted model's pickle holds its weights and its history, and no example, label or key."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import vfl
from tests.horizontal.test_multimodal import EXAMPLES, RAGGED, classifier
from tests.horizontal.test_transformers import SENTENCES, TOKENS, bert, thirds
from vfl.horizontal import Federation, Forgettable, Gossip, Hierarchy, Transformer

pytestmark = pytest.mark.filterwarnings("ignore:A sum may have only two parties")
X = torch.tensor(np.random.default_rng(0).normal(size=(80, 4)), dtype=torch.float32)
Y = (X[:, 0] > 0).long()
Y[-1] = 2  # A class of one example.
A, B, C, D = zip(X.chunk(4), Y.chunk(4), strict=True)
ONCE = {"rounds": 1, "random_state": 0}


class Inspected(nn.Linear):
    """It keeps its last inputs, as layers do for plots of attention or of features."""

    def forward(self, x):
        self.inputs = x.detach()
        return super().forward(x)


def contents(model):
    """Its pickle with every array spelled out, and the classes in it."""
    arrays, kinds = [], set()

    class Listing(pickle.Pickler):
        def persistent_id(self, value):
            kinds.add(f"{type(value).__module__}.{type(value).__name__}")
            if isinstance(value, torch.Tensor | np.ndarray):
                array = np.asarray(value.detach() if torch.is_tensor(value) else value)
                if array.dtype.kind in "fiu":
                    arrays.append(array.astype(np.float32).tobytes())

    Listing(file := io.BytesIO()).dump(model)
    return b"".join([file.getvalue(), *arrays]), kinds


def assert_holds_none(model, secrets):
    data, kinds = contents(model)
    for secret in secrets:
        for dtype in np.float32, np.float64, np.int64:
            values = np.asarray(secret)
            if dtype != np.int64 or values.dtype.kind == "i":
                assert values.astype(dtype).tobytes() not in data
    # Keys, masks and channels, and whatever holds a client's data.
    owners = "vfl_crypto", "cryptography", "vfl._net", "torch.utils.data"
    assert not [kind for kind in kinds if kind.startswith(owners) or "Learner" in kind]
    again = pickle.loads(pickle.dumps(model))
    torch.testing.assert_close(again.module_.state_dict(), model.module_.state_dict())
    pd.testing.assert_frame_equal(again.history_, model.history_)


FITS = {
    "federation": lambda m: Federation(m, **ONCE, strategy="scaffold").fit([A, B, C], D),
    "private": lambda m: Federation(m, **ONCE, privacy=vfl.DP(2, 1e-4)).fit([A, B, C], D),
    "paillier": lambda m: Federation(m, **ONCE, aggregation="paillier", n_jobs=1).fit([A, B, C]),
    "gossip": lambda m: Gossip(m, **ONCE, unsafe_share_models=True).fit([A, B, C], D),
    "hierarchy": lambda m: Hierarchy(m, **ONCE).fit([[A, B], [C, D]], D),
    "forgettable": lambda m: Federation(m, **ONCE).fit([Forgettable(A, label=0), B, C, D]),
}


@pytest.mark.parametrize("name", FITS)
def test_a_pickle_holds_no_example(name):
    model = FITS[name](Inspected(4, 3))
    assert_holds_none(model, [*X, *Y.chunk(4)])


@pytest.mark.filterwarnings("ignore:Unlearning has harmed")
@pytest.mark.parametrize("stored", [False, True])
def test_a_pickle_holds_no_example_after_unlearning(tmp_path, stored):
    clients = [Forgettable(A, label=0), B, C, D]
    model = Federation(nn.Linear(4, 3), **ONCE, checkpoint=tmp_path if stored else None)
    earlier = pickle.dumps(model.fit(clients))
    arguments = {"clients": clients} if stored else {}
    assert_holds_none(model.unlearn(**arguments), [*X, *Y.chunk(4)])
    assert stored or pickle.loads(earlier).unlearn().module_.weight.equal(model.module_.weight)


def test_a_pickle_holds_no_text_or_recording():
    model = Federation(Transformer(bert()), **ONCE).fit(thirds(SENTENCES), SENTENCES)
    assert_holds_none(model, [tokens for tokens in TOKENS if len(tokens) > 3])
    model = Federation(classifier("attention"), **ONCE).fit([EXAMPLES] * 3, EXAMPLES)
    recordings = [each for kind in RAGGED.values() for each in kind if each is not None]
    assert_holds_none(model, [np.atleast_2d(each)[0] for each in recordings])


def test_the_search_finds_an_example_that_is_there():
    model = FITS["federation"](nn.Linear(4, 3))
    model.module_.rows = X[40:].double()
    with pytest.raises(AssertionError):
        assert_holds_none(model, X)
