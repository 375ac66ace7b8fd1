//! What seeds have found, each as a plain test.
