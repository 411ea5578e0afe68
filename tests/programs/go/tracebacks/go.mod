module tracebacks

go 1.19
