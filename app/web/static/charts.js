// Shows the values of the part of a chart that is hovered or focused.
