"""Four clients pretrain a small GPT-2 on their reviews, then fine-tune it to classify them.

With a pretrained model from the Hugging Face hub, only the last loop is needed.
"""

import itertools
import random
import tempfile

import torch
import transformers
from transformers import AutoModelForSequenceClassification, GPT2Config, GPT2LMHeadModel

from vfl.horizontal import Federation, Transformer, dirichlet_partition, iid_partition

THINGS = ["film", "plot", "acting", "music", "last half hour", "start of the story"]
DEGREES = ["", "very", "quite", "at all times", "for the most part"]
QUALITIES = [["dull", "poor", "weak", "flat", "bad"], ["fine", "great", "fresh", "witty", "good"]]
words = {"<pad>": 0}


def tokenise(text):
    return [words.setdefault(word, len(words)) for word in text.split()]


reviews, texts = [], []
for thing, degree, label in itertools.product(THINGS, DEGREES, (0, 1)):
    for quality in QUALITIES[label]:
        text = f"the {thing} was {degree} {quality}"
        reviews.append({"input_ids": tokenise(text), "labels": label})
        texts.append({"input_ids": tokenise(f"{text} {['avoid', 'see'][label]} it")})
order = random.Random(0).sample(range(len(reviews)), len(reviews))
training, test = [reviews[at] for at in order[:240]], [reviews[at] for at in order[240:]]

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
torch.manual_seed(0)
settings = {"optimizer": "adamw", "learning_rate": 5e-3, "random_state": 0}
tokens = {"vocab_size": len(words), "pad_token_id": 0, "bos_token_id": 0, "eos_token_id": 0}
model = GPT2LMHeadModel(GPT2Config(n_positions=16, n_embd=32, n_layer=1, n_head=2, **tokens))

with tempfile.TemporaryDirectory() as folder:
    clients = iid_partition([texts[at] for at in order[:240]], 4, random_state=0)
    federation = Federation(Transformer(model), rounds=8, local_epochs=3, **settings).fit(clients)
    print(f"Next-token loss: {federation.history_.loss.iloc[-1]:.2f}")
    federation.module_.save_pretrained(folder)
    model = AutoModelForSequenceClassification.from_pretrained(folder, num_labels=2)

    labels = [review["labels"] for review in training]
    clients = dirichlet_partition(training, labels, 4, alpha=5, random_state=0)
    for tuning in ("full", "lora", "ffa-lora"):
        federation = Federation(Transformer(model, tuning=tuning), rounds=8, **settings)
        last = federation.fit(clients, validation=test).history_.iloc[-1]
        accuracy = last.validation_accuracy
        print(f"{tuning:8} accuracy {accuracy:.3f}, {last.bytes:7,.0f} bytes a round")
