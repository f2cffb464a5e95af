# From the root of a clone: docker build -t app -f recipes/deploy/Dockerfile .
FROM python:3.13-slim
COPY pyproject.toml README.md /tmp/coordkit/
COPY src /tmp/coordkit/src
RUN pip install --no-cache-dir /tmp/coordkit
COPY recipes/deploy/app.py recipes/deploy/entrypoint.sh recipes/deploy/ready.sh /app/
WORKDIR /app
ENTRYPOINT ["sh", "entrypoint.sh"]
CMD ["python", "app.py"]
