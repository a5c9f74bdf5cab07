"""What people do: claims, labels, second opinions and classes. It knows no model."""
