"""What a person looks at: `status`, one issue's story, and the fleets."""
