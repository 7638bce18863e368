"""The doctor checks an installation, and gives a fix for each fault. It changes nothing.

The checks need no daemon (see `alone`). A daemon repeats them from time to time (see `rounds`), and
adds the faults to its list of problems. Only when a person asks does the doctor boot a guest, which
it removes again.
"""
