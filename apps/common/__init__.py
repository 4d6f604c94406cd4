"""What every app uses. It has no models and imports no other app."""
