"""What the HTML reports share: the layout, the charts and the templates' environment."""
