"""Tasks on a grid."""
