"""The data flow as a picture: units, streams and links."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from milk_config import MilkPipesError, confresolve
from milk_config.errors import unknown
from milk_config.layout import StrPath
from milk_pipes.operate.flow import Flow, flow_of
from milk_pipes.operate.session import Session

FORMATS = ("text", "mermaid", "dot")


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
            name: {"reads": f.reads, "writes": f.writes, "trigger": f.trigger or None}
            for name, f in self.units.items()
        }
        return {
            "name": self.name,
            "units": units,
            "streams": self.streams,
            "links": [link._asdict() for link in self.links],
        }

    def render(self, form: str = "text") -> str:
        if form not in FORMATS:
            raise MilkPipesError(unknown("format", form, FORMATS))
        return "\n".join(
            self._text() if form == "text" else self._mermaid() if form == "mermaid" else self._dot()
        )

    def _text(self) -> list[str]:
        lines = []
        for name, flow in self.units.items():
            reads = ", ".join(stream + "*" * (stream == flow.trigger) for stream in flow.reads)
            lines.append(" -> ".join(filter(None, (reads, f"[{name}]", ", ".join(flow.writes)))))
        used = {stream for flow in self.units.values() for stream in (*flow.reads, *flow.writes)}
        used.update(*((link.local, link.remote) for link in self.links))
        lines += [stream for stream in self.streams if stream not in used]
        lines += [f"{link.local} == {link.remote}  (linkage {link.mode})" for link in self.links]
        return lines + ["* triggers the unit"] * any(flow.trigger for flow in self.units.values())

    def _edges(self) -> list[tuple[str, str, str, str]]:
        """From, to, kind and label. Nodes are numbered, so that no name is read as a keyword."""
        node = {stream: f"s{number}" for number, stream in enumerate(self.streams)}
        edges = []
        for number, flow in enumerate(self.units.values()):
            edges += [
                (node[s], f"u{number}", "trigger" if s == flow.trigger else "data", "") for s in flow.reads
            ]
            edges += [(f"u{number}", node[s], "data", "") for s in flow.writes]
        return edges + [(node[link.local], node[link.remote], "link", link.mode) for link in self.links]

    def _mermaid(self) -> list[str]:
        def label(text: str) -> str:
            return '"' + "".join(c if c.isalnum() or c in "_-.+ " else f"#{ord(c)};" for c in text) + '"'

        arrows = {"trigger": "==>", "data": "-->", "link": "-.-"}
        return [
            "flowchart LR",
            *(f"  u{number}[{label(name)}]" for number, name in enumerate(self.units)),
            *(f"  s{number}([{label(name)}])" for number, name in enumerate(self.streams)),
            *(f"  {a} {arrows[kind]}{text and f'|{label(text)}|'} {b}" for a, b, kind, text in self._edges()),
        ]

    def _dot(self) -> list[str]:
        def label(text: str) -> str:
            return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'

        styles = {"trigger": "style=bold", "data": "style=solid", "link": "style=dashed, dir=none"}
        return [
            f"digraph {label(self.name)} {{",
            "  rankdir=LR;",
            *(f"  u{number} [label={label(name)}, shape=box];" for number, name in enumerate(self.units)),
            *(f"  s{number} [label={label(name)}];" for number, name in enumerate(self.streams)),
            *(
                f"  {a} -> {b} [{styles[kind]}{text and f', label={label(text)}'}];"
                for a, b, kind, text in self._edges()
            ),
            "}",
        ]


def graph(confdir: StrPath) -> Graph:
    """The data flow of a confdir, from its configuration alone."""
    return graph_of(Session.for_folder(confdir, confresolve(confdir)), configured=True)


def graph_of(session: Session, configured: bool = False) -> Graph:
    """By the live values and the applied linkages; where there are none, by the configuration."""
    live, config = session.live, session.config
    if live.claim and not live.claim.flaw and not configured:
        units = {name: unit.flow for name, unit in live.units.items()}
    else:
        units = {name: flow_of(unit) for name, unit in session.goal.units.items()}
    applied = [] if configured else live.applied.modes
    shown = {mode: links for mode, links in config.systemlinkage.items() if mode in applied or not applied}
    links = [Link(mode, local, remote) for mode in shown for local, remote in shown[mode].items()]
    streams = [stream for flow in units.values() for stream in (*flow.reads, *flow.writes)]
    streams += [spec.name for spec in config.created_streams().values()]
    streams += [stream for link in links for stream in link[1:]]
    return Graph(config.name, units, list(dict.fromkeys(streams)), links)
