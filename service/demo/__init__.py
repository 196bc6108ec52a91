"""`dlmsvdd demo`: its real images, and the steps that train on them and score them through the API."""
