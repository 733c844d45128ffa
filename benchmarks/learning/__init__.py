"""How strong the agents become, and how quickly."""
