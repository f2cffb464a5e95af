def post_worker_init(worker):
    """With `--preload`, jobs started on import would run in gunicorn's master alone."""
    from shop import jobs

    jobs.start()
