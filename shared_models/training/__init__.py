"""The one trainer, which sites and the server both call."""
