"""The methods that learn a vector for each entity."""
