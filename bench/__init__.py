"""milk-pipes timed beside its peers. scripts/bench runs it."""
