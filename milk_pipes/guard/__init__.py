"""The guard: one process for each pipeline, which opens its loops when something goes wrong.

    watch      the loop that waits for events, and trips
    picture    what it knows of the machine, renewed when that changes
    troubles   the reasons to open a loop, or not to close one
    pulse      whether a stream has stalled
    held       every FPS and stream that it needs, kept mapped
    deaths     hearing of a process's end, journalling it, and respawning
    crash      opening the loops although the guard itself has crashed
    outside    journalling the values that other tools change

Commands reach it through `operate.host.guard_line`.
"""
