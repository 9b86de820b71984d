//! Node feature discovery.
