# Builds the plugin for fpga:0 and fpga:1. It needs only the header that `make install-header` installs.
PREFIX ?= /usr/local
OUT ?= .
CFLAGS ?= -O2 -Wall -Wextra

$(OUT)/libdfrun-fpga.so: fpga.c $(PREFIX)/include/dfrun/backend.h
	$(CC) -std=c11 $(CFLAGS) -I$(PREFIX)/include -fPIC -fvisibility=hidden -shared $< -o $@
