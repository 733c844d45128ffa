"""Compiled CPU code for small tanh layers, where a call into torch costs more than its arithmetic."""
