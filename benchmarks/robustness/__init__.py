"""Long runs, killed runs, large inputs and fresh installs."""
