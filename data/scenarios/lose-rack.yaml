version: 1
name: lose a rack
description: Rack r4 loses power. What runs again elsewhere, and what has to wait?
steps:
- fail: {rack: r4}
