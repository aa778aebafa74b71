"""graph: the data flow as a picture of units, streams and links."""

from collections.abc import Collection, Mapping
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple

from milk_config import Config, MilkPipesError, confresolve
from milk_config.errors import unknown
from milk_config.layout import StrPath
from milk_pipes.operate import observe
from milk_pipes.operate.commands.view import View
from milk_pipes.operate.model.flow import Flow, flow_of
from milk_pipes.operate.observe.live import look
from milk_pipes.operate.observe.locate import site_for_folder


class Link(NamedTuple):
    mode: str
    local: str
    remote: str


class Graph(NamedTuple):
    name: str
    units: Mapping[str, Flow]
    streams: list[str]
    links: list[Link]

    def to_dict(self) -> dict[str, Any]:
        units = {
            name: {"reads": list(flow.reads), "writes": list(flow.writes), "trigger": flow.trigger or None}
            for name, flow in self.units.items()
        }
        links = [link._asdict() for link in self.links]
        return {"name": self.name, "units": units, "streams": self.streams, "links": links}

    def render(self, form: str = "text") -> str:
        if form not in _FORMATS:
            raise MilkPipesError(unknown("format", form, _FORMATS))
        return "\n".join(_FORMATS[form](self))


def graph(confdir: StrPath) -> Graph:
    """The data flow of a confdir, from its configuration alone."""
    folder = Path(confdir).resolve()
    config = confresolve(confdir)
    site = site_for_folder(folder, config.name)
    live = look(site, lambda: config)
    specs = observe.goal.GoalReader(site, live, config, folder).units(live.applied, modes=())
    return _graph(config, {name: flow_of(spec) for name, spec in specs.items()}, modes=())


def live_graph(view: View) -> Graph:
    """By the live values and the linkages in force; where there are none, by the configuration."""
    live = view.look()
    modes = live.applied.settings.modes
    if live.claim and not live.claim.flaw:
        flows = {name: unit.flow for name, unit in live.units.items()}
    else:
        flows = {name: flow_of(spec) for name, spec in view.reader(live).units(live.applied, modes).items()}
    return _graph(view.config, flows, modes)


def _graph(config: Config, flows: Mapping[str, Flow], modes: Collection[str]) -> Graph:
    """It shows the linkages `modes` or, with none, all of them."""
    links = []
    for mode, remotes in config.systemlinkage.items():
        if mode in modes or not modes:
            links += [Link(mode, local, remote) for local, remote in remotes.items()]
    streams = _streams_of_units(flows)
    streams += [spec.name for spec in config.created_streams().values()]
    streams += _streams_of_links(links)
    return Graph(config.name, flows, list(dict.fromkeys(streams)), links)


def _streams_of_units(flows: Mapping[str, Flow]) -> list[str]:
    return [stream for flow in flows.values() for stream in (*flow.reads, *flow.writes)]


def _streams_of_links(links: list[Link]) -> list[str]:
    return [stream for link in links for stream in (link.local, link.remote)]


# Drawing


class _Line(Enum):
    TRIGGER = auto()
    DATA = auto()
    LINK = auto()


class _Edge(NamedTuple):
    source: str
    target: str
    line: _Line
    label: str = ""


def _edges(graph: Graph) -> list[_Edge]:
    """Nodes are numbered, so that no name is read as a keyword."""
    node = {stream: f"s{number}" for number, stream in enumerate(graph.streams)}
    edges = []
    for number, flow in enumerate(graph.units.values()):
        for stream in flow.reads:
            edges.append(
                _Edge(node[stream], f"u{number}", _Line.TRIGGER if stream == flow.trigger else _Line.DATA)
            )
        edges += [_Edge(f"u{number}", node[stream], _Line.DATA) for stream in flow.writes]
    return edges + [_Edge(node[link.local], node[link.remote], _Line.LINK, link.mode) for link in graph.links]


def _as_text(graph: Graph) -> list[str]:
    lines = []
    for name, flow in graph.units.items():
        reads = ", ".join(f"{stream}*" if stream == flow.trigger else stream for stream in flow.reads)
        parts = [reads, f"[{name}]", ", ".join(flow.writes)]
        lines.append(" -> ".join(part for part in parts if part))
    shown = {*_streams_of_units(graph.units), *_streams_of_links(graph.links)}
    lines += [stream for stream in graph.streams if stream not in shown]
    lines += [f"{link.local} == {link.remote}  (linkage {link.mode})" for link in graph.links]
    if any(flow.trigger for flow in graph.units.values()):
        lines.append("* triggers the unit")
    return lines


def _as_mermaid(graph: Graph) -> list[str]:
    def quoted(text: str) -> str:
        return '"' + "".join(c if c.isalnum() or c in "_-.+ " else f"#{ord(c)};" for c in text) + '"'

    arrows = {_Line.TRIGGER: "==>", _Line.DATA: "-->", _Line.LINK: "-.-"}
    lines = ["flowchart LR"]
    lines += [f"  u{number}[{quoted(name)}]" for number, name in enumerate(graph.units)]
    lines += [f"  s{number}([{quoted(name)}])" for number, name in enumerate(graph.streams)]
    for edge in _edges(graph):
        label = f"|{quoted(edge.label)}|" if edge.label else ""
        lines.append(f"  {edge.source} {arrows[edge.line]}{label} {edge.target}")
    return lines


def _as_dot(graph: Graph) -> list[str]:
    def quoted(text: str) -> str:
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'

    styles = {_Line.TRIGGER: "style=bold", _Line.DATA: "style=solid", _Line.LINK: "style=dashed, dir=none"}
    lines = [f"digraph {quoted(graph.name)} {{", "  rankdir=LR;"]
    lines += [f"  u{number} [label={quoted(name)}, shape=box];" for number, name in enumerate(graph.units)]
    lines += [f"  s{number} [label={quoted(name)}];" for number, name in enumerate(graph.streams)]
    for edge in _edges(graph):
        label = f", label={quoted(edge.label)}" if edge.label else ""
        lines.append(f"  {edge.source} -> {edge.target} [{styles[edge.line]}{label}];")
    return [*lines, "}"]


_FORMATS = {"text": _as_text, "mermaid": _as_mermaid, "dot": _as_dot}
