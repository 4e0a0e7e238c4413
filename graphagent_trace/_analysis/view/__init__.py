"""The one view model of a run, behind `show`, the page and the notebook."""
