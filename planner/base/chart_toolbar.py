"""The toolbar of every chart. It is apart from the theme, so that writing a page need not import pandas."""

# plotly's toolbar otherwise offers to upload the chart, and with it the cluster's names, to Plotly Cloud.
CONFIG = {
    "showSendToCloud": False,
    "displaylogo": False,
    # A responsive chart takes its height from its box, and so collapses after a switch of tabs in JupyterLab.
    "responsive": False,
    "modeBarButtonsToRemove": ["sendDataToCloud", "sendChartToCloud", "editInChartStudio", "lasso2d", "select2d"],
}
