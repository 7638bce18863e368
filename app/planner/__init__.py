"""`plan(snapshot, settings)`: matching, gates, shares and causes. No I/O and no clock."""
