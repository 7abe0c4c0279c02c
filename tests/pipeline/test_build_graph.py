"""The packed form of what each rule read."""

import random

from doit_cross.cmake.build_graph import BuildGraph, JobMatcher, LastRun


def test_packed_inputs_answer_as_plain_sets_do():
    draw, keys = random.Random(0), [f"R{number}" for number in range(40)]
    read = {f"rule{number}": set(draw.sample(keys, draw.randrange(30))) for number in range(60)}
    graph = BuildGraph()
    matcher = JobMatcher(graph)
    graph.runs = {name: LastRun(matcher.pack(read[name])) for name in read}
    for _ in range(300):
        changed, names = set(draw.sample(keys, draw.randrange(25))), draw.sample(sorted(read), draw.randrange(4))
        assert graph.readers(changed) == {name for name in read if read[name] & changed}
        assert graph.inputs(graph.runs[name] for name in names) == set().union(*map(read.get, names))
