"""A pipeline's tmux sessions, told from anyone else's."""

from milk_pipes.operate.host.site import Site
from milk_pipes.operate.host.tmux import Tmux


def our_sessions(site: Site, tmux: Tmux) -> list[str]:
    return list(dict.fromkeys(pane.session for pane in tmux.panes() if pane.mark == site.mark))


def foreign_sessions(site: Site, tmux: Tmux) -> set[str]:
    return {pane.session for pane in tmux.panes() if pane.mark != site.mark}


def foreign_session(session: str) -> str:
    return f"a tmux session named {session} exists and is not this pipeline's; rename it, or kill it"
