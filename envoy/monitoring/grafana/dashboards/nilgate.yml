apiVersion: 1
providers:
  - name: nilgate
    type: file
    options: {path: /etc/nilgate}
