"""Forks a guest at several moments, and prints what each child's new scorer gives.

Usage: forking.py MODEL_FOLDER ROWS_FILE. It has a process of its own, where no server has run.
"""

import os
import signal
import sys

import pandas as pd

import vfl

MODEL, ROWS = vfl.load(sys.argv[1]).set_params(n_jobs=1), pd.read_csv(sys.argv[2])
MODEL._host_parts.clear()  # The host has it.
HOSTS = [vfl.connect("bureau", table="customers")]


def score(scorer):
    return scorer.predict(ROWS).iloc[0]


def in_child(moment):
    if not (child := os.fork()):
        signal.alarm(30)
        try:
            with MODEL.scorer(HOSTS) as scorer:
                print(moment, score(scorer), sep=": ", flush=True)
        except vfl.Error as error:
            print(moment, error, sep=": ", flush=True)
        sys.exit()  # With every finalizer, as a web server's worker ends.
    assert os.waitpid(child, 0)[1] == 0, f"the child hung ({moment})"


with MODEL.scorer(HOSTS) as parents:
    in_child("open")
    print("parent", score(parents), sep=": ", flush=True)
in_child("closed")

try:
    vfl.prepare(vfl.connect("bureau", table="absent"), unsafe_linkable_days=1, n_jobs=1)
except vfl.Error:
    in_child("failed")
