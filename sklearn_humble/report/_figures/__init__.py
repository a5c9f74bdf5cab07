"""What a report says, as numbers and labels in dataclasses. There is no HTML in here."""
