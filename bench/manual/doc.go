// Package manual holds the examples of the docs, so that they are compiled, and tests what the docs say of
// other libraries. It is in this module because the library itself does not depend on them.
package manual
