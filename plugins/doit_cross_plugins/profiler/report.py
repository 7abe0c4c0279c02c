"""A profile's results: the hottest functions on the console, and the files in `build/profile/`."""

from collections import Counter
from collections.abc import Sequence

from doit_cross.api import Finishing, Target
from doit_cross_plugins.profiler import Profiler
from doit_cross_plugins.profiler.flame_graph import hottest, page
from doit_cross_plugins.profiler.sampling import Stacks, sample

_FOLDER = "build/profile"
_SHOWN = 10
_WIDEST_NAME = 140


def write_profile(plugin: Profiler, variants: Sequence[Target], services: Finishing) -> None:
    """Profile each variant in turn. With several, each has its own root in the files."""
    everything: Stacks = Counter()
    titles = []
    for variant in variants:
        program = services.program(variant)
        stacks = sample(plugin, variant, program)
        titles.append(f"{program.name} ({variant.name} on {program.device})")
        services.note(f"{titles[-1]}: {stacks.total()} samples of {plugin.event}\n{_table(stacks)}")
        root = (variant.name,) if len(variants) > 1 else ()
        everything.update({(*root, *stack): count for stack, count in stacks.items()})
    texts = {"stacks.folded": _folded(everything), "index.html": page(", ".join(titles), plugin.event, everything)}
    for name, text in texts.items():
        (services.scratch / name).write_text(text, encoding="utf-8")
    services.install({services.root / _FOLDER / name: services.scratch / name for name in texts})
    services.note(f"the flame graph is {_FOLDER}/index.html")


def _table(stacks: Stacks) -> str:
    lines = ["   self   total  function"]
    for name, own, total in hottest(stacks)[:_SHOWN]:
        short = name if len(name) <= _WIDEST_NAME else f"{name[: _WIDEST_NAME - 3]}..."
        lines.append(f"{own:7.1%} {total:7.1%}  {short}")
    return "\n".join(lines)


def _folded(stacks: Stacks) -> str:
    """Return the format that flamegraph.pl, inferno and speedscope read."""
    return "".join(
        f"{';'.join(name.replace(';', ':') for name in stack)} {count}\n" for stack, count in sorted(stacks.items())
    )
