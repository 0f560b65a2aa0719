"""Names that both the data sets and the settings know, here so that neither loads the other."""

NAMED_DATA = ("shapes", "modelnet10", "modelnet40")
