"""What people do: claims, labels, second opinions and classes. It knows no model.

A review queue and a labelling job both put their rows here.

desk.py       the desk within one transaction; rows come and go through it
claims.py     who gets which row next
labels.py     labels, skips, withdrawals and renames
opinions.py   which label stands, and when someone else is asked
classes.py    the classes, and their former names
counts.py     running counts by state, version and reviewer
ids.py        how a row is found again
candidates.py a row's likeliest classes, as bytes
columns.py    records as the columns that users get
times.py      users' times as stored ones
"""
