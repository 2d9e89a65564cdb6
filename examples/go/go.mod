module streamer-examples

go 1.21
