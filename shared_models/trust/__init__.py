"""The three files that people pass on: the invitation, a site's request and the study package."""
