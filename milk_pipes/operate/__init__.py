"""The live pipeline. Every command observes it, decides on changes, checks them and carries them out.

Each package imports only from those below it:

    commands   what a user can ask for; its docstring says which module has which command
    carry      makes changes, and reports the outcome of each
    check      finds mistakes before anything changes
    decide     pure: from what is and what should be, to changes; the gate for every write
    observe    reads the live system, and a configuration's goal, into frozen data
    programs   the kinds of program that a unit can be
    host       this machine: where a pipeline lives, tmux, logs
    records    the files that we keep, each with its format
    model      frozen data
"""
