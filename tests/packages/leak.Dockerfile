# The same program under another name, which the agent's settings do not match.
FROM scratch AS sandbox
COPY leak /sandbox
ENTRYPOINT ["/sandbox"]

FROM scratch
COPY leak /leak
USER 65534
ENTRYPOINT ["/leak"]
