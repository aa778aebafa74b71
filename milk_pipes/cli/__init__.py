"""The two programs: parse, call, print.

Every command is declared at each start, so what only one of them needs is loaded when that one runs.
"""
