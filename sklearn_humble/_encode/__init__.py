"""From X as the user holds it to the inputs of a model. Start at `encoder.py`.

1. `column.py` opens X as columns, and `declared.py` marks those that the user names.
2. `table.py` gives each column a reader, from `numbers.py`, `dates.py`, `categories.py`
   or `text.py`. Together they turn X into a *matrix*, with one number for each cell.
3. `text_model.py` learns from the `terms.py` of any text, and adds its logits to that.
4. `trends.py` and `screening.py` set columns aside. `time_order.py` finds the rows' times.
5. `blocks.py` lays out a model's inputs, from `categories.py`, `scaling.py` and
   `embedding.py`.
"""
