#!/bin/sh
# Passes while this replica's member serves, and the application has opened its port.
coordkit status --ready --dir "$COORDKIT_DATA_DIR" &&
    python -c "import socket; socket.create_connection(('127.0.0.1', ${PORT:-8000}), 5)"
