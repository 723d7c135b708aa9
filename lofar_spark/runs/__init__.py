"""The run folder: all that the Spark job, the training job and the decisions share."""
