"""doit-cross adds its tasks by itself. Yours go here, and may depend on its verbs and steps."""

from pathlib import Path

import doit_cross

doit_cross.require_loader(__file__)

MODEL, SAMPLES = "examples/tinynet/models/digits.tinynet", "examples/tinynet/models/digits.samples"


def agrees_with_reference(classify):
    """A sample ends with the ten probabilities that the training script computed, in double precision."""
    odds = [[float(word) for word in line.split()[-10:]] for line in Path(SAMPLES).read_text().splitlines()]
    read = [int(line.split()[-1]) for line in classify.out.splitlines()]
    agreeing = sum(digit == each.index(max(each)) for digit, each in zip(read, odds, strict=True))
    print(f"{agreeing} of {len(odds)} digits agree with the reference")
    return agreeing == len(odds)


def task_accuracy():
    """compare the digits that the example reads on the device with the reference"""
    for variant in doit_cross.variants():
        classify = doit_cross.on_device(variant, ["tinynet_classify", MODEL, SAMPLES])
        yield {"name": variant.name, "actions": [classify, (agrees_with_reference, [classify])], "verbosity": 2}
