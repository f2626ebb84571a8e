// Prints the addresses of a name, as the C library's resolver finds them.
#include <netdb.h>
#include <stdio.h>

int main(int argc, char **argv) {
	struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
	int err = getaddrinfo(argv[argc - 1], NULL, &hints, &found);
	if (err == EAI_NONAME) {
		puts("no such host");
	} else if (err != 0) {
		puts(gai_strerror(err));
	} else {
		for (; found; found = found->ai_next) {
			char text[64];
			getnameinfo(found->ai_addr, found->ai_addrlen, text, sizeof text, NULL, 0, NI_NUMERICHOST);
			puts(text);
		}
	}
	return 0;
}
