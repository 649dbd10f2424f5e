// For the compiler. The server answers a request for this file with the library itself.
export * from "preact";
