"""FPS and stream access behind one interface, with two engines: `milk` and `embedded`."""
